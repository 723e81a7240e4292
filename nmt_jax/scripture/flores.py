"""The languages of FLORES-200 (NLLB Team, 2022), in whose form a job names its languages.

NLLB-200's tokens differ from them in a few cases, so a model is asked for its own.
"""

import re

from langcodes.data_dicts import MACROLANGUAGES

from nmt_jax.errors import UserError
from nmt_jax.text import languages

_LISTED = """
ace_Arab ace_Latn acm_Arab acq_Arab aeb_Arab afr_Latn ajp_Arab aka_Latn als_Latn amh_Ethi apc_Arab arb_Arab arb_Latn
ars_Arab ary_Arab arz_Arab asm_Beng ast_Latn awa_Deva ayr_Latn azb_Arab azj_Latn bak_Cyrl bam_Latn ban_Latn bel_Cyrl
bem_Latn ben_Beng bho_Deva bjn_Arab bjn_Latn bod_Tibt bos_Latn bug_Latn bul_Cyrl cat_Latn ceb_Latn ces_Latn cjk_Latn
ckb_Arab crh_Latn cym_Latn dan_Latn deu_Latn dik_Latn dyu_Latn dzo_Tibt ell_Grek eng_Latn epo_Latn est_Latn eus_Latn
ewe_Latn fao_Latn fij_Latn fin_Latn fon_Latn fra_Latn fur_Latn fuv_Latn gaz_Latn gla_Latn gle_Latn glg_Latn grn_Latn
guj_Gujr hat_Latn hau_Latn heb_Hebr hin_Deva hne_Deva hrv_Latn hun_Latn hye_Armn ibo_Latn ilo_Latn ind_Latn isl_Latn
ita_Latn jav_Latn jpn_Jpan kab_Latn kac_Latn kam_Latn kan_Knda kas_Arab kas_Deva kat_Geor kaz_Cyrl kbp_Latn kea_Latn
khk_Cyrl khm_Khmr kik_Latn kin_Latn kir_Cyrl kmb_Latn kmr_Latn knc_Arab knc_Latn kon_Latn kor_Hang lao_Laoo lij_Latn
lim_Latn lin_Latn lit_Latn lmo_Latn ltg_Latn ltz_Latn lua_Latn lug_Latn luo_Latn lus_Latn lvs_Latn mag_Deva mai_Deva
mal_Mlym mar_Deva min_Arab min_Latn mkd_Cyrl mlt_Latn mni_Beng mos_Latn mri_Latn mya_Mymr nld_Latn nno_Latn nob_Latn
npi_Deva nso_Latn nus_Latn nya_Latn oci_Latn ory_Orya pag_Latn pan_Guru pap_Latn pbt_Arab pes_Arab plt_Latn pol_Latn
por_Latn prs_Arab quy_Latn ron_Latn run_Latn rus_Cyrl sag_Latn san_Deva sat_Olck scn_Latn shn_Mymr sin_Sinh slk_Latn
slv_Latn smo_Latn sna_Latn snd_Arab som_Latn sot_Latn spa_Latn srd_Latn srp_Cyrl ssw_Latn sun_Latn swe_Latn swh_Latn
szl_Latn tam_Taml taq_Latn taq_Tfng tat_Cyrl tel_Telu tgk_Cyrl tgl_Latn tha_Thai tir_Ethi tpi_Latn tsn_Latn tso_Latn
tuk_Latn tum_Latn tur_Latn twi_Latn tzm_Tfng uig_Arab ukr_Cyrl umb_Latn urd_Arab uzn_Latn vec_Latn vie_Latn war_Latn
wol_Latn xho_Latn ydd_Hebr yor_Latn yue_Hant zho_Hans zho_Hant zsm_Latn zul_Latn
"""
CODES = tuple(_LISTED.split())
_SCRIPTS = {"grc": "Grek", "hbo": "Hebr"}  # The Bible's own languages, for which the library guesses others.


def resolve(tag: str) -> str:
    """Returns the code of FLORES-200 for `tag`, or else one of the same form."""
    iso_639_3 = re.fullmatch(r"(?i)(?P<language>[a-z]{3})(?:[-_](?P<script>[a-z]{4}))?([-_][a-z\d]+)*", tag)
    if iso_639_3 and not languages.script(tag):  # The standard gains codes every year, which the library may lack.
        tag = f"{iso_639_3['language']}_{iso_639_3['script'] or 'Latn'}"
    code = languages.offered_for(tag, CODES) or languages.code_like(tag, CODES)
    if not code:
        hint = f" Did you mean {named}?" if (named := languages.named_by(tag)) else ""
        raise UserError(
            f"{tag!r} is no language tag.{hint} Write it as es, zh-TW or spa_Latn. A language with no code is qaa."
        )
    if not iso_639_3:
        return code
    language, listed_language = tag[:3].lower(), code[:3]
    if language != listed_language and MACROLANGUAGES.get(language, "") == MACROLANGUAGES.get(listed_language):
        return f"{language}_{languages.script(tag)}"  # It is a sister of the listed language, as quz is of quy.
    if language in _SCRIPTS and not iso_639_3["script"]:
        return f"{language}_{_SCRIPTS[language]}"
    return code
