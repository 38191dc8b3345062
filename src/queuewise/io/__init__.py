"""Which jobs strain the file system, after Betke and Kunkel (PDSW 2019). All but the limits is done job by job."""
