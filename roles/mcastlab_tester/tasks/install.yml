---
- name: Copy the controller's tester
  ansible.builtin.copy:
    src: "{{ item }}"
    dest: "{{ mcastlab_base_programs }}/"
    mode: "0755"
  loop: "{{ mcastlab_plan_own.tester_programs }}"
