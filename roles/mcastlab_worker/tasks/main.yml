---
- name: Inspect the machine
  mcastlab_inspect:
  register: mcastlab_worker_inspection

- name: Make sure that the network tools are there
  ansible.builtin.package:
    name: "{{ mcastlab_worker_lacking }}"
    state: present
  vars:
    mcastlab_worker_lacking: >-
      {{ mcastlab_worker_packages | dict2items | rejectattr('key', 'in', mcastlab_worker_inspection.facts.programs.split())
         | map(attribute='value') | list }}
  when: mcastlab_worker_lacking | length > 0

- name: Pack mcastlab for its Python
  ansible.builtin.command:
    argv: "{{ mcastlab_base_command + ['controller', 'bundle'] }}"
    stdin: "{{ {'facts': mcastlab_worker_inspection.facts, 'path': mcastlab_worker_exchange ~ '/bundle.tar.gz'} | to_json }}"
  delegate_to: localhost
  become: false
  changed_when: false

- name: Remove an earlier copy
  ansible.builtin.file:
    path: "{{ mcastlab_worker_home }}/lib"
    state: absent

- name: Make its folder
  ansible.builtin.file:
    path: "{{ mcastlab_worker_home }}"
    state: directory
    mode: "0755"

- name: Unpack it
  ansible.builtin.unarchive:
    src: "{{ mcastlab_worker_exchange }}/bundle.tar.gz"
    dest: "{{ mcastlab_worker_home }}"
