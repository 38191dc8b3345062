"""Slurm's logs. Each format is brought into the shape of sacct's own fields, which `records` turns into jobs.

The fields are described at https://slurm.schedmd.com/sacct.html.
"""
