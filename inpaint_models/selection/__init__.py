"""Selection of objects, people, shadows and text: from points, a box or a detector to a mask."""

from .objects import select_object
from .people import Person, find_people, select_people
from .shadows import select_shadow
from .text import select_text

__all__ = ["Person", "find_people", "select_object", "select_people", "select_shadow", "select_text"]
