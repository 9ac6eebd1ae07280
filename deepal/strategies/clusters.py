"""Moved. Configs and run folders name this path."""

from deepal.strategies.drop_query import DropQuery as DropQuery
from deepal.strategies.information_density import InformationDensity as InformationDensity
from deepal.strategies.typiclust import TypiClust as TypiClust
