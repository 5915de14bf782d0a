"""The search for shared profiles and sums of profiles."""
