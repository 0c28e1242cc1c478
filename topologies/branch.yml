# An example in YAML: a branch office behind a long and lossy line.
#
# tx─hq──15 ms──edge─office┬desk1
#                          └desk2
name: branch
senders: [tx]
routers: [hq, edge]
receivers: [desk1, desk2]
links:
  - [tx, hq]
  - {ends: [hq, edge], delay: 15ms, loss: 0.5%}
lans:
  office: [edge, desk1, desk2]
