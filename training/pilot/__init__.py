"""Whether intervening helps: from paired tasks, or from a live pilot."""
