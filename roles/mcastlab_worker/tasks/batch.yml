---
- name: Hand over a batch's job
  ansible.builtin.copy:
    src: "{{ mcastlab_worker_exchange }}/job.json"
    dest: "{{ mcastlab_worker_home }}/job.json"
    mode: "0600"

- name: Run it
  ansible.builtin.command:
    argv:
      - "{{ ansible_python_interpreter | default(ansible_facts.discovered_interpreter_python | default('python3')) }}"
      - -I
      - -c
      - |
        import os, site, sys
        sys.path.insert(0, os.path.abspath("lib"))
        site.addsitedir("lib")
        os.environ["PATH"] = os.path.abspath("bin") + os.pathsep + os.environ["PATH"]
        from mcastlab.cli.worker import serve
        serve()
      - job.json
      - "{{ mcastlab_worker_home }}/run.tar"
    chdir: "{{ mcastlab_worker_home }}"
  changed_when: true

- name: Fetch its results
  ansible.builtin.fetch:
    src: "{{ mcastlab_worker_home }}/run.tar"
    dest: "{{ mcastlab_worker_exchange }}/run.tar"
    flat: true
  # Or the whole file would pass through memory.
  become: false
