"""The networks, and the distributions that they predict."""
