from hparam.ingest.columns import TableLayout

__all__ = ["TableLayout"]
