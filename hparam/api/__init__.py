"""The public functions, and the commands behind them and the command line."""
