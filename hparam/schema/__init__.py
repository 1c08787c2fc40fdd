"""What a row holds and what is predicted from it, with no files in sight."""
