"""ClickHouse: migrations, writes and queries."""
