"""The tables and sentences that the report's templates ask for, as Jinja's filters."""

from mcastlab.analysis.words import listing
from mcastlab.report.tables import means as mean_grids
from mcastlab.report.tables import settings as setting_grids
from mcastlab.report.tables import trials as trial_grids
from mcastlab.report.text.pair_words import details
from mcastlab.report.text.service_words import service_words

FILTERS = {
    "conditions_grid": setting_grids.conditions_grid,
    "content_grid": trial_grids.content_grid,
    "cost_grid": mean_grids.cost_grid,
    "delivery_grid": mean_grids.delivery_grid,
    "details": details,
    "listing": listing,
    "pair_grid": trial_grids.pair_grid,
    "receiver_grid": trial_grids.receiver_grid,
    "receiver_means_grid": mean_grids.receiver_means_grid,
    "routing_sentences": setting_grids.routing_sentences,
    "service": service_words,
    "trial_grid": trial_grids.trial_grid,
    "variants_grid": setting_grids.variants_grid,
}
