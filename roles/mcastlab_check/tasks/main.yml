---
- name: Have each NIC say who it is
  mcastlab_cabling:
    step: start
    nics: "{{ mcastlab_plan_nics }}"
    host: "{{ inventory_hostname }}"
    token: "{{ mcastlab_plan_orders.assignment | hash('sha256') }}"

- name: Note whom each NIC hears
  mcastlab_cabling:
    step: finish
    timeout_s: "{{ mcastlab_link_seconds | default(10) }}"
  register: mcastlab_check_cabling

- name: Check the cabling # noqa: run-once[task]
  ansible.builtin.command:
    argv: "{{ mcastlab_base_command + ['controller', 'cabling'] }}"
    stdin: "{{ mcastlab_check_question | to_json }}"
  delegate_to: localhost
  become: false
  run_once: true
  check_mode: false
  changed_when: false
  vars:
    mcastlab_check_question:
      assignment: "{{ mcastlab_plan_orders.assignment }}"
      ports: "{{ dict(ansible_play_hosts_all | zip(mcastlab_plan_hosts | map(attribute='mcastlab_check_cabling.ports'))) }}"
