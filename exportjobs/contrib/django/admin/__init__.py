"""The admin action: `action` runs in the request, `selection` carries its rows to the job, and `task` exports them."""
