"""The ops of the array API standard, a module for each family. Each has the dtypes that it is defined for."""
