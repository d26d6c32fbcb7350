"""Between pyAgrum's networks and pgmpy's."""

from typing import Any

from ddn.errors import ModelError
from ddn.extras import optional
from ddn.model.factored import Model
from ddn.model.table import Table
from ddn.network.exporting import network_of, two_slice_cpds
from ddn.network.factors import as_cpd


def as_pgmpy(network: Any) -> Any:
    """The same nodes and tables, under the same names."""
    if isinstance(network, optional("pyagrum.ktbn", "pyagrum").KTBN):
        if network.k() != 2:
            raise ModelError(f"this KTBN has {network.k()} slices, and ddn reads those with k = 2")
        network = network.toBN()
    if not isinstance(network, optional("pyagrum", "pyagrum").BayesNet):
        raise ModelError(f"from_pyagrum takes a pyAgrum BayesNet or KTBN, not a {type(network).__name__}")
    cpds = []
    for table in map(network.cpt, sorted(network.nodes())):
        axes, array = tuple(reversed(table.names)), table.toarray()
        if (array < 0).any():
            raise ModelError(f"the table for {axes[-1]} has a negative probability")
        cpds.append(as_cpd(Table.from_dense(axes, array), {axis: network.variable(axis).labels() for axis in axes}))
    return network_of(cpds)


def suffixed(name: str, time: int) -> str:
    return name + "0t"[time]


def to_pyagrum(model: Model, dynamic: bool) -> Any:
    gum = optional("pyagrum", "pyagrum")
    cpds = two_slice_cpds(model, (lambda name, time: f"{name}[{time}]") if dynamic else suffixed)
    network = gum.BayesNet(model.name)
    for cpd in cpds:
        network.add(gum.LabelizedVariable(cpd.variable, "", cpd.state_names[cpd.variable]))
    for cpd in cpds:
        for parent in cpd.variables[1:]:
            network.addArc(parent, cpd.variable)
        # pyAgrum's flat tables run the other way: the first axis changes fastest.
        network.cpt(cpd.variable).fillWith(cpd.values.ravel(order="F").tolist())
    return optional("pyagrum.ktbn", "pyagrum").KTBN.fromBN(network) if dynamic else network
