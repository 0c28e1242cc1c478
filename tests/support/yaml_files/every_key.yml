# Every key of a topology, with a value that is not its default. tests/unit/spec/test_yaml.py has the same in Python.
name: all of it
groups: [239.1.0.0/24, ff0e::5]
rendezvous: b
tree: {parents: {b: a, c: a, desk: b, rx: b}}
routing: ospf
reroute: never
timers: 4s
senders:
  - {name: tx, peer: false}
routers: [a, b, c, {name: plain, peer: no}]
receivers: [{name: rx, peer: yes}, tv]
hosts: [{name: desk, peer: true}]
links:
  - [tx, a]
  - ends: [a, b]
    cost: 7
    mtu: 1400
    delay: 10ms
    jitter: 1ms
    loss: 1%
    burst: 2.5
    duplicate: 0.1%
    corrupt: 0.2%
    reorder: 0.3%
    rate: 50mbit
    queue: 200
chains:
  - {nodes: [a, plain, c], cost: 3, mtu: 9000, delay: 2ms}
  - [c, tv]
lans:
  office:
    members: [b, rx, desk]
    snooping: true
    querier: false
    fast_leave: true
    flood: false
    expiry: 10s
impairments:
  - {ends: [b, a], one_way: true, jitter: null, loss: 3%}
configurations:
  a:
    - interface {b}
    - ip pim drpriority 9
apps:
  - {node: tx, command: /bin/echo 'one word'}
  - {node: desk, command: [sleep, 010]}
containers:
  tv: my/tv
  desk:
    image: my/desk:1.0
    command: [serve, --fast]
    environment: {DEBUG: no, VERSION: 1.10}
    volumes: [/srv:/data:ro]
    cpus: 0.5
    memory: 256m
    capabilities: [NET_RAW]
    overlay: false
events:
  - [1s, link_down, a, b]
  - {time: 2s, action: impair, nodes: [a, plain], one_way: true, loss: 5%}
  - {time: 3s, action: join, nodes: rx, group: 239.1.0.9}
churn:
  - {nodes: [desk], present: 1s, absent: 2s, until: 4s, by: crash, seed: 5}
channel_changes:
  - {nodes: [tv], groups: [239.1.0.1, 239.1.0.2], every: 1s, changes: 3, seed: 6}
