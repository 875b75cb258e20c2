"""`feedback()`: telling each sender what to correct, and reminding those who are late.

`giving.py` runs after each look. `owing.py` says who is to hear of what, and `record.py` remembers what was
done. `problems.py` finds what a sender may be told of one file, `workbook.py` lays that out, and `letters.py`
words and sends the mails.
"""
