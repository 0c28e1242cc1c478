---
- name: Plan once, whichever playbooks follow
  when: mcastlab_plan_orders is undefined
  block:
    - name: Inspect the hosts
      mcastlab_inspect:
        nics: "{{ mcastlab_plan_nics }}"
      register: mcastlab_plan_inspection

    - name: Plan
      ansible.builtin.import_tasks: ask.yml

    # The module runs a copy in Ansible's own temporary folder, and removes it.
    - name: Try the forwarder's programs, be they the host's own or the controller's
      ansible.builtin.script: "{{ item.value }}"
      loop: "{{ (mcastlab_plan_answer.stdout | from_json).hosts[inventory_hostname].programs_to_try | dict2items }}"
      register: mcastlab_plan_copies
      check_mode: false
      changed_when: false
      failed_when: false

    - name: Plan without those that do not start
      ansible.builtin.include_tasks: ask.yml
      when: mcastlab_plan_tried | flatten | map(attribute='rc', default=0) | select | list | length > 0

    - name: Announce substitutes # noqa: run-once[task]
      ansible.builtin.debug:
        msg: "{{ (mcastlab_plan_answer.stdout | from_json).notices }}"
      run_once: true
      when: (mcastlab_plan_answer.stdout | from_json).notices | length > 0

    - name: Take the plan # noqa: run-once[task]
      ansible.builtin.set_fact:
        mcastlab_plan_orders: "{{ mcastlab_plan_answer.stdout | from_json }}"
      run_once: true

- name: Make a key, for an overlay that has none yet # noqa: run-once[task]
  ansible.builtin.set_fact:
    mcastlab_plan_key: "{{ lookup('ansible.builtin.password', '/dev/null', length=64) }}"
  run_once: true
  no_log: true
