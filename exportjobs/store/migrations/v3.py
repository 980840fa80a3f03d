"""Schema version 3, as changes to version 2. Times are in microseconds since 1970."""

JOBS = """
    -- A secret that only the job's attempts may read, in base64. The statement that ends the job erases it.
    ALTER TABLE exportjobs_jobs ADD COLUMN sealed TEXT CHECK (sealed IS NULL OR finished IS NULL);
"""
