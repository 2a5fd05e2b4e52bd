"""The second level for the claims of docs/format-forecasts.md, which need values and no local models."""
