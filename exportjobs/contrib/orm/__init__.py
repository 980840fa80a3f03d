"""What Django's querysets and SQLAlchemy's selects share. Nothing here imports either library."""

from exportjobs.exports.formats import FORMATS
from exportjobs.exports.model.declared import Column

FOR_PEOPLE = tuple(name for name, format in FORMATS.items() if format.for_people)


class RelatedColumn(Column):
    """A path that ends at a foreign key. `value` is given the related object, and those are looked up in batches."""
