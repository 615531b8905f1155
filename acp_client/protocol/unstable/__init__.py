"""Parts of the protocol that its makers mark as unstable: any release may change them."""
