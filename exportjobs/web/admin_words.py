"""The words of the Django admin's export pages. They are here so that `messages.pot` can list them without Django."""

MESSAGES = (
    BACK := "Back to the list",
    EXPORT := "Export",
    EXPORTS := "Exports",
    NO_EXPORTS := "You have no exports.",
    OLDER := "Older exports",
    YOUR_EXPORTS := "Your exports",
)
