"""From runs to one page of findings, tables and figures. Start reading at `page.py`."""
