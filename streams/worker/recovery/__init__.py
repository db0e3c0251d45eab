"""A partition's state is a function of its log. A `checkpoint` spares a `rebuild` most of that."""
