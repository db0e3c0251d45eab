"""Sends runs to a gateway, and follows them until history has all of them."""
