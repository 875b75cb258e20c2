"""Write frames to Excel workbooks, either new ones or copies of a template."""

from data_engine.helpers.excel.rejects import write_rejects
from data_engine.helpers.excel.sheets import ExcelSheet
from data_engine.helpers.excel.workbook import compose_excel

__all__ = ["ExcelSheet", "compose_excel", "write_rejects"]
