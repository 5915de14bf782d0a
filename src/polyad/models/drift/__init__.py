"""Components whose profiles are shifted or warped along one mode."""
