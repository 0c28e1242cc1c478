# An example in YAML: does an overlay that resends carry video better over lossy lines?
name: video
topologies: [branch, tree_e]
variants:
  ip: native
  overlay: overlay
  recovering: {mode: overlay, recover: 250ms}
impairments:
  - {delay: 5ms, loss: 0%}
  - {delay: 5ms, loss: 1%}
traffic:
  - {payload: 1316, load: 2mbit, duration: 2s}
  - {payload: 1316, load: 8mbit, duration: 2s}
repeats: 3
