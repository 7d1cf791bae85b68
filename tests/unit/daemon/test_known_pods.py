from kuryr_pool.daemon.state.pods import Pods, name_of
from kuryr_pool.model.cluster import Pod


def test_a_deleted_pod_that_a_restored_etcd_brings_back_can_start_again():
    pods, pod = Pods(), Pod("default", "web", "its-uid", node="node1")
    pods.update(None, pod)
    pods.update(pod, None)
    assert pods.has_ended(name_of(pod))

    pods.update(None, pod)

    assert not pods.has_ended(name_of(pod))
    assert pods.get(name_of(pod)) == pod
