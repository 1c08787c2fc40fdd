"""What the rows of a data set are like: checks, statistics, warnings and dependence."""
