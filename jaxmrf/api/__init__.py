"""The public functions, and the pipeline behind them."""
