"""The Celery worker, which claims jobs and supervises their trainer processes."""
