"""Provider keys and stored secrets, and the redaction that keeps them out of everything else."""
