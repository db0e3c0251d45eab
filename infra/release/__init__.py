"""The wheels, and the check that they work where users install them."""
