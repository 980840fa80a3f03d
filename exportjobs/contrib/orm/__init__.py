"""What Django's querysets and SQLAlchemy's selects share. Nothing here imports either library."""

from exportjobs.exports.model.declared import Column

FOR_PEOPLE = ("csv", "xlsx")  # These formats show labels. The others are for programs, and keep names and values.


class RelatedColumn(Column):
    """A path that ends at a foreign key. `value` is given the related object, and those are looked up in batches."""
