"""What the API and the workers share through the database and the broker."""
