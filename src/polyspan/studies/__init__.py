"""Methods × seeds × variants: the jobs, where they run, the statistics and the report."""
