"""The live view's page, drawn anew from each snapshot."""

from mcastlab.analysis.grouping import collect
from mcastlab.plan.model import Plan
from mcastlab.report.network.picture import Picture, picture_templates
from mcastlab.report.text.routing import describe_routing
from mcastlab.results.snapshot import Snapshot


class ViewPage:
    def __init__(self, plan: Plan, title: str) -> None:
        self._plan, self._title, self._picture = plan, title, Picture(plan)

    def render(self, snapshot: Snapshot, notice: str = "") -> str:
        """Returns the page. With a `notice`, the snapshot is shown as one of the past."""
        links = {(link.source, link.target): link for link in snapshot.links}
        template = picture_templates("mcastlab.view").get_template("view.html")
        return template.render(
            title=self._title,
            notice=notice,
            plan=self._plan,
            routing=describe_routing(self._plan),
            snapshot=snapshot,
            picture=self._picture.as_found(snapshot),
            paths=collect((path.receiver, path) for path in snapshot.paths),
            flows=collect((flow.group, flow) for flow in snapshot.flows or ()),
            on_links=collect(
                ((link.source, link.target), (flow, link))
                for flow in snapshot.flows or ()
                for link in flow.links or ()
            ),
            links=[(links[link.a, link.b], links[link.b, link.a]) for link in self._plan.links],
        )
