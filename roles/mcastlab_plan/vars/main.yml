---
mcastlab_plan_own: "{{ mcastlab_plan_orders.hosts[inventory_hostname] }}"
mcastlab_plan_nics: >-
  {{ (mcastlab_nodes | default({})).values() | select('mapping') | map('dict2items') | flatten
     | map(attribute='value') | select | map('string') | list }}
mcastlab_plan_hosts: "{{ ansible_play_hosts_all | map('extract', hostvars) }}"
mcastlab_plan_variables:
  topology: "{{ mcastlab_topology | default('') }}"
  mode: "{{ mcastlab_mode | default('native') }}"
  options: "{{ mcastlab_options | default('') }}"
  out: "{{ mcastlab_out | default('') }}"
  inventory: "{{ ansible_inventory_sources | first }}"
# For each host, how the programs that it would get from the controller fared there.
mcastlab_plan_tried: "{{ mcastlab_plan_hosts | map(attribute='mcastlab_plan_copies.results', default=[]) }}"
