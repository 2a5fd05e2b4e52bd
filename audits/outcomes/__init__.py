"""How an audit ends: its failures and its results."""
