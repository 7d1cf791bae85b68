"""How much one call to Neutron reads."""

PAGE_SIZE = 1000
IDS_A_CALL = 100  # 4.5 KB of the 8 KB that web servers allow a URL
