"""All that the controller does for old pods: those whose main interface has the direct link.

Their routes were fixed when they started. They send Service traffic to a gateway port, on their own node or, with a
subnet per namespace, by way of the router, and the answers come from addresses that port security would drop. Those
of Kuryr may also be isolated by its security groups.

Once no supported upgrade starts from such pods, delete this package and the lines that import it.
"""
