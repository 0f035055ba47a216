"""The built-in checks, a folder for each topic. They judge facts and read nothing."""
