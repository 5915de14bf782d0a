"""Tucker models, and the numerics that PARATUCK2 shares with them."""
