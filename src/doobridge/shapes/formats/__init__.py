"""One module for each file format. A reader takes the file's content and returns its records."""
