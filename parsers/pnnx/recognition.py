"""What the text of a PNNX graph starts with."""

MAGIC = "7767517"
UTF16_MARKS = (b"\xff\xfe", b"\xfe\xff")
