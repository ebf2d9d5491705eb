"""The 48 hard negatives. Importing this package fills the catalogue."""

from stifel_factory.generators.attacks import arithmetic as arithmetic
from stifel_factory.generators.attacks import precision as precision
from stifel_factory.generators.attacks import structure as structure
