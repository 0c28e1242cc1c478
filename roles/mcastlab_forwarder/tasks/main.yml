---
# Their packages conflict, and start daemons on the host itself.
- name: Copy the controller's forwarder to a host that has none
  ansible.builtin.copy:
    src: "{{ item }}"
    dest: "{{ mcastlab_base_programs }}/"
    mode: "0755"
  loop: "{{ mcastlab_plan_own.forwarder_programs }}"

- name: Make the folders for a plug-in's files
  ansible.builtin.file:
    path: "{{ item }}"
    state: directory
    mode: "0700"
  loop: "{{ mcastlab_plan_own.forwarder_files.values() | map('dirname') | unique }}"

- name: Copy a plug-in's files
  ansible.builtin.copy:
    src: "{{ item.key }}"
    dest: "{{ item.value }}"
    mode: preserve
  loop: "{{ mcastlab_plan_own.forwarder_files | dict2items }}"

- name: Read the key that the peers have already
  ansible.builtin.slurp:
    src: "/run/mcastlab/nodes/{{ mcastlab_forwarder_peer }}{{ mcastlab_plan_own.nodes[mcastlab_forwarder_peer].forwarder.key_file }}"
  vars:
    mcastlab_forwarder_peer: "{{ mcastlab_plan_own.key_holder }}"
  when: mcastlab_plan_own.key_holder is truthy
  register: mcastlab_forwarder_stored
  failed_when: false
  no_log: true

- name: Start the forwarder
  mcastlab_service:
    nodes: "{{ mcastlab_plan_own.nodes }}"
    part: forwarder
    key: "{{ (mcastlab_forwarder_keys | first | b64decode) if mcastlab_forwarder_keys else mcastlab_plan_key }}"
  vars:
    mcastlab_forwarder_keys: >-
      {{ mcastlab_plan_hosts | selectattr('mcastlab_forwarder_stored.content', 'defined')
         | map(attribute='mcastlab_forwarder_stored.content') | list }}
