"""What the jobs do. Of all the code for studies, only this package can change a result."""
