name: watched
groups: [239.1.1.1]
senders: [tx]
routers: [p1, p2]
receivers: [rx]
chains: [[tx, p1, p2, rx]]
events: [[1s, link_down, p1, p2], [1.3s, link_up, p1, p2]]
